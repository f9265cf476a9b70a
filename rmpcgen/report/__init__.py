"""report.json and report.html, and the plots and CSV files that commands write."""
