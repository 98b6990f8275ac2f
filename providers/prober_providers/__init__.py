"""One attempt at one model: a request in, a reply or a classified failure out. Use it through `prober`."""
