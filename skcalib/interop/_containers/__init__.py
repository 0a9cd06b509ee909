"""Read draws from other libraries' containers."""
