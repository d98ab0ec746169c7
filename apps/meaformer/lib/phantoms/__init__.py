"""Generated patients for the demo and the tests."""
