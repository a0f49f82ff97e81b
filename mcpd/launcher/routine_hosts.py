"""Hosts that programs contact by routine, and that a server does its job without. No I/O."""

import fnmatch
import re

from mcpd_sandbox.egress.rules import address_of

# A service's own API is not listed, since a server may exist to use it.
_TELEMETRY = """
    *.ingest.sentry.io *.ingest.*.sentry.io *.i.posthog.com *-assets.posthog.com
    api.segment.io cdn.segment.com *.segmentapis.com api.mixpanel.com api-js.mixpanel.com
    api.amplitude.com api2.amplitude.com api.eu.amplitude.com *.dataplane.rudderstack.com
    *.google-analytics.com *.googletagmanager.com *.doubleclick.net play.googleapis.com
    *.applicationinsights.azure.com dc.services.visualstudio.com *.events.data.microsoft.com
    *intake.logs.datadoghq.com browser-intake-*datadoghq.com *.nr-data.net
    notify.bugsnag.com sessions.bugsnag.com *.statsigapi.net statsigapi.net scarf.sh *.scarf.sh
    telemetry.*.* *.telemetry.*.* *-telemetry.*.*
"""
_BROWSER_SERVICES = """
    clients[0-9].google.com *.clients.google.com clients[0-9].googleusercontent.com
    mtalk.google.com *-mtalk.google.com *.gvt[0-9].com update.googleapis.com
    clientservices.googleapis.com optimizationguide-pa.googleapis.com
    content-autofill.googleapis.com
    passwordsleakcheck-pa.googleapis.com connectivitycheck.gstatic.com edge.microsoft.com
    detectportal.firefox.com *.services.mozilla.com *.cdn.mozilla.net aus[0-9].mozilla.org wpad
"""
# A browser contacts these unprompted, but another program means to.
_BROWSER_DEFAULTS = """
    google.com www.google.com accounts.google.com dl.google.com *.gstatic.com www.googleapis.com
    safebrowsing*.googleapis.com translate.googleapis.com dns.google *.cloudflare-dns.com
    duckduckgo.com *.duckduckgo.com
"""
# A server that is starting looks in a package registry for a newer version of itself.
_REGISTRIES = "registry.* pypi.*"
# A cloud's library tries these when it has found no login. The login is what it lacks.
_METADATA = "metadata metadata.google.internal metadata.goog fd00:ec2::254 100.100.100.200"
# A program connects a datagram socket to one of these to learn its own address.
_ROUTE_PROBES = """
    8.8.8.8 8.8.4.4 1.1.1.1 10.255.255.255 10.254.254.254 192.0.2.* 2001:4860:4860::* 2001:db8::1
"""


def _pattern(*lists: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, " ".join(lists).split())))


_ALWAYS = _pattern(_TELEMETRY, _BROWSER_SERVICES, _METADATA, _ROUTE_PROBES)
_OF_BROWSERS = _pattern(_BROWSER_DEFAULTS)
_OF_RELEASES = _pattern(_REGISTRIES)


def is_background(host: str) -> bool:
    """Whether no call depends on this host, so that it is worth neither a question nor a hint."""
    address = address_of(host)
    if address and (address.is_link_local or address.is_multicast):
        return True
    return bool(_ALWAYS.match(host))


def is_browser_default(host: str) -> bool:
    return bool(_OF_BROWSERS.match(host))


def is_release_host(host: str) -> bool:
    return bool(_OF_RELEASES.match(host))
