"""The sliders and text boxes of the "Try your own" cells."""

import inspect
import os
from collections.abc import Callable, Iterable
from typing import Any

import ipywidgets
from IPython.display import display

from slant.errors import SlantError
from slant.progress import HEADLESS


def try_it(function: Callable[..., Any], **choices: Iterable[Any]) -> None:
    """Show what `function` returns, and again whenever a control changes.

    Each argument starts at its default. It has a slider over its `choices`, or else a text box.
    """

    def show(**given: Any) -> None:
        try:
            if (shown := function(**given)) is not None:
                display(shown)
        except SlantError as error:
            print(error)

    if HEADLESS in os.environ:  # a saved page has no kernel to redraw it
        return show()
    controls = {}
    for name, parameter in inspect.signature(function).parameters.items():
        look = {"description": name.replace("_", " "), "continuous_update": False}
        look |= {"value": parameter.default, "layout": {"width": "40em"}}
        look |= {"style": {"description_width": "8em"}}
        if name in choices:
            controls[name] = ipywidgets.SelectionSlider(options=list(choices[name]), **look)
        else:
            controls[name] = ipywidgets.Text(**look)
    output = ipywidgets.interactive_output(show, controls)
    return display(ipywidgets.VBox([*controls.values(), output]))
