"""A scripted GitHub, backed by a real bare repository, that the real gh talks to over a unix socket.

Tests use the `hub` fixture (`fixture.py`) and steer it with the methods of `Hub` (`hub.py`).
"""
