"""Contenders take turns. Each is a generator: it sets up, then yields its figures once a round."""

import collections
import contextlib
import statistics
import traceback


class Bench:
    def __init__(self, rounds, with_peers):
        self.rounds = rounds
        self.with_peers = with_peers
        self.has_failed = False

    def medians(self, ours, peers=None):
        """Return each contender's median of each figure. One that fails is named, and left out."""
        running = ours | (peers if peers and self.with_peers else {})
        samples = {name: collections.defaultdict(list) for name in running}

        @contextlib.contextmanager
        def excusing(name):
            try:
                yield
            except Exception as error:
                cause = "".join(traceback.format_exception_only(error)).strip()
                print(f"\n**Could not be run: {name}.** {cause!r:.900}")
                if name in ours:
                    self.has_failed = True
                samples.pop(name, None)

        try:
            for turn in range(self.rounds):
                # Turning the order round cancels what one leaves behind for the next.
                for name in list(samples)[:: -1 if turn % 2 else 1]:
                    with excusing(name):
                        for measure, value in next(running[name]).items():
                            samples[name][measure].append(value)
        finally:
            for name, contender in running.items():
                with excusing(name):
                    contender.close()
        return {
            name: {measure: statistics.median(values) for measure, values in figures.items()}
            for name, figures in samples.items()
        }


def standing(opening, probe, warm_up=None):
    """Make a contender that is started once, and measured in each round."""
    with opening as link:
        (warm_up or probe)(link)
        while True:
            yield probe(link)


def afresh(probe, *arguments):
    """Make a contender that is started again in each round."""
    while True:
        yield probe(*arguments)
