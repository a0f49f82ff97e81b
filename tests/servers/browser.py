#!/usr/bin/python3 -IS
"""This acts as a person who agrees: it follows an address and all of its redirects."""

import sys
import urllib.request

urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1]).read()
