"""The selector protocol, the registry, and one module a method. Nothing here knows of lm-eval's tasks."""
