"""The plain dicts and lists of a model file: values that know their place, and nested numbers."""
