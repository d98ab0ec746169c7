"""Finding and linking lesions across visits."""
