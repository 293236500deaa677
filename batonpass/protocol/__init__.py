"""All that is stored or crosses an activity.

These shapes are a public format: they may only gain defaulted fields.
"""
