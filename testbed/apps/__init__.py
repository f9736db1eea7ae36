"""What is built from the other rooms: the command line, the monitor, the doctor, calibration and the two papers."""
