"""The square-root Kalman filter and smoother."""
