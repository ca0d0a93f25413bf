"""What operators ask and do. The admin, the command line and the metrics are thin layers over these."""
