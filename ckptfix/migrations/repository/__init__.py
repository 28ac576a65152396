"""What git says has changed, and which definitions that reaches. Nothing here loads libcst."""
