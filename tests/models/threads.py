"""Two threads in one context, in the order that undoes a plain save and restore."""

from threading import Event, Thread


def overlap(context):
    """Let the first thread in be the first out, unless the second has to wait."""
    second_is_in, first_is_out = Event(), Event()

    def second():
        with context():
            second_is_in.set()
            first_is_out.wait()

    with context():
        thread = Thread(target=second)
        thread.start()
        second_is_in.wait(0.2)
    first_is_out.set()
    thread.join()
