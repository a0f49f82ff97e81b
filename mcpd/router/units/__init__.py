"""The declared units, and the router's side of their running servers.

Each of these objects owns the next:

    UnitRegistry   all units; it follows each new snapshot of the configuration
    UnitEntry      one unit, with what its workspaces share: logs, pins, rate and quarantines
    Backend        one version of a unit in one workspace, with its Catalog
    Service        the instances of that backend (this class is in mcpd.supervisor)
    Upstream       one instance, with its lists, subscriptions, tasks and questions
"""
