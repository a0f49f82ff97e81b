#!/usr/bin/python3 -IS
"""Stands in for a person who agrees: it follows an address wherever it leads."""

import sys
import urllib.request

urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1]).read()
