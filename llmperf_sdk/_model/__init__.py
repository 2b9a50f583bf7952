"""One model of a batching server, which the simulator plays, ``explain`` looks for, and ``predict`` runs."""
