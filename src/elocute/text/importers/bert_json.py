from elocute.text.bert.config_files import (  # noqa: F401
    PADDLE_EPSILON,
    shape_settings,
    training_settings,
)
