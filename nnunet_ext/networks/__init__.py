"""OF-net and the input preparation that training and inference share."""
