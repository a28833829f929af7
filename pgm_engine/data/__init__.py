"""Evidence and tables, turned into integer codes and floats. The one place that matches labels."""
