"""Plain Python signals. PythonQt cannot declare new Qt signals."""

from collections.abc import Callable


class Signal[**Parameters]:
    """Calls its listeners in the order of connection. A listener's exception propagates to the emitter."""

    def __init__(self) -> None:
        self._listeners: list[Callable[Parameters, object]] = []

    def connect(self, listener: Callable[Parameters, object]) -> None:
        self._listeners.append(listener)

    def disconnect(self, listener: Callable[Parameters, object]) -> None:
        """Remove `listener`, if it is connected."""
        self._listeners = [other for other in self._listeners if other != listener]

    def emit(self, *arguments: Parameters.args, **keywords: Parameters.kwargs) -> None:
        for listener in tuple(self._listeners):
            listener(*arguments, **keywords)
