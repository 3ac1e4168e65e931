"""Object detection with Darknet's YOLO networks."""
