"""Wraps PySide objects as PythonQt does: properties are attributes, and only declared members exist."""

import inspect
from typing import ClassVar

from PySide6 import QtCore

# Exceptions from slots and VTK observers. As in PythonQt and VTK they do not propagate; they fail the test later.
errors = []
_wrapper_classes = {}


class Strict:
    """The base class of the wrappers. A subclass also has the members that its bases list.

    Attributes:
        header: The C++ headers that declare the listed members.
        native_class: The PySide class that is wrapped.
        properties: Property names, separated by whitespace.
        methods: Method names, separated by whitespace.
        signals: Signal signatures, separated by whitespace.
    """

    header: ClassVar[str]
    native_class: ClassVar[type]
    properties = methods = signals = ""

    def __init_subclass__(cls):
        _wrapper_classes[cls.native_class] = cls

    def __init__(self, *arguments):
        vars(self)["native"] = self.native_class(*map(unwrap, arguments))

    @classmethod
    def get_declared_names(cls, member_type):
        """Return the names of the "properties", "methods" or "signals", including inherited ones."""
        return {name for base in cls.__mro__ for name in vars(base).get(member_type, "").split()}

    def __getattr__(self, name):
        if name in self.get_declared_names("properties"):
            return self.native.property(self._validate_property_name(name))
        if name in self.get_declared_names("methods"):
            return lambda *arguments: wrap(getattr(self.native, name)(*map(unwrap, arguments)))
        raise AttributeError(f"{type(self).__name__} has no attribute named '{name}'")

    def __setattr__(self, name, value):
        if name not in self.get_declared_names("properties"):
            raise AttributeError(f"'{name}' does not exist on {type(self).__name__}")
        if type(value).__module__ == "numpy" or not self.native.setProperty(self._validate_property_name(name), value):
            raise AttributeError(f"{type(self).__name__}.{name} does not take {value!r}")

    def connect(self, signature, slot):
        """As in PythonQt, a slot receives one argument per parameter, including parameters with defaults."""
        if signature not in self.get_declared_names("signals"):
            raise AttributeError(f"{type(self).__name__} has no signal {signature}")
        name, _, parameter_types = signature.rstrip(")").partition("(")
        argument_count = len(inspect.signature(slot).parameters) if parameter_types else 0

        def call_slot(*arguments):
            try:
                slot(*map(wrap, arguments[:argument_count]))
            except Exception as error:
                errors.append(error)

        getattr(self.native, name).connect(call_slot)

    def _validate_property_name(self, name):
        assert self.native.metaObject().indexOfProperty(name) >= 0, f"{name} is not a Qt property"
        return name


def wrap(value):
    """Wrap a PySide object in the most derived wrapper class. Other values are returned unchanged."""
    if type(value) in _wrapper_classes or isinstance(value, QtCore.QObject):
        wrapper = object.__new__(
            next(_wrapper_classes[base] for base in type(value).__mro__ if base in _wrapper_classes)
        )
        vars(wrapper)["native"] = value
        return wrapper
    return value


def unwrap(value):
    """Invert `wrap`."""
    return value.native if isinstance(value, Strict) else value
