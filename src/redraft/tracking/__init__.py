"""MLflow. It is imported only here, and only when it is needed."""
