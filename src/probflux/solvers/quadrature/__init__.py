"""The quadrature method: the steady density of one variable from its formula, and passages from that."""
