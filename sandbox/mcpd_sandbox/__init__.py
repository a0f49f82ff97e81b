"""Run one program under bubblewrap. This is mechanism only: what to expose is the caller's job."""
