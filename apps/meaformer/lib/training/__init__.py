"""From labelled lesions to weights."""
