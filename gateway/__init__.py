"""An A2A gateway: any caller reaches any agent, whichever version each speaks.

Words: a *caller* sends to us, using a *client* application; once authenticated it is a *principal*. An *agent* is a
configured entry, and its *upstream* the server behind it. A *dialect* is a version's spelling (0.2, 0.3, 1.0), a
*binding* its envelope (JSON-RPC, REST).
"""
