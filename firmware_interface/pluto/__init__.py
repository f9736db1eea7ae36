"""The ADALM-Pluto driver, on pyadi-iio."""
