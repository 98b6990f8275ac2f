"""The two ways to reach a server: directly, or over a transport that the user lends."""
