"""What servers offer, and which of it the user has approved. It knows no client."""
