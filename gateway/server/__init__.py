"""The HTTP surface: routes, the public listener, and the admin listener with its console."""
