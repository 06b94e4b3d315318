"""The parts that every method is made of."""
