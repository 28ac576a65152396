"""What can be done with a plan: check, save, load, reverse, compose and summarise it."""
