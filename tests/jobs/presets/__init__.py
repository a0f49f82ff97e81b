KEY = "0123456789abcdefghijklmnopqrstuvwxyz"  # stands in for every account's secret
