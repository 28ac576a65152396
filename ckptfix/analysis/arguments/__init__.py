"""Learning a model's constructor arguments, by building it with many and comparing the results.

`form` lists the arguments, `starting` finds values that build at all, `search` moves them until
the model has the checkpoint's keys and shapes, `carrying` hands them to the new code, and `rivals`
finds the other values that the checkpoint allows.
"""
