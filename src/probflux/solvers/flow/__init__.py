"""The flow method: a network for the velocity that carries the density, fitted to be self-consistent.

"The paper" in this folder is Shen, Wang, Kale, Ribeiro, Karbasi and Hassani, "Self-Consistency of the
Fokker-Planck Equation" (2022). The numbers of equations and propositions are its own.
"""
