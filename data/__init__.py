"""The bundled People sample, installed as `peoplecli.data`. README.md here says what it is."""
