"""Comparing models with hundreds of like experts by way of the same models with a few.

The short models are aligned as any others are. Their plan counts for the long ones only if it
treats all members alike, and accounts for every tensor of both long models, which are really built.
"""
