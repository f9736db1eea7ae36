"""What is built on the other packages: the command line, the monitor, the doctor, calibration and the two papers."""
