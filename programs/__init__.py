"""The methods, as DSPy modules, and the steps and rules that they are made of."""
