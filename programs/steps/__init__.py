"""The steps that methods are built from, such as the drafter, the critic and the refiner."""
