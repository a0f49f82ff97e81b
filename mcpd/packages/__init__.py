"""npm and Python packages: installed once in a sandbox, and run without npx or uvx."""
