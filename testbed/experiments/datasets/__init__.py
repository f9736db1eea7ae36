"""A run as an xarray data set, and as netCDF and MATLAB files."""
