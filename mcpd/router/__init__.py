"""From hosts' requests to instances and back: views, dispatch and the bridges between eras."""
