"""Numbers that loggers and sensors write in place of a reading."""

import struct

_NINES = [float("9" * whole + "." + "9" * part) for whole in range(2, 10) for part in range(4)]
_INTEGER_LIMITS = [2**15 - 1, 2**15, 2**16 - 1, 2**16 - 2, 2**23 - 1, 2**24 - 1, 2**31 - 1, 2**31, 2**32 - 1]
_SCALED_LIMITS = [limit / scale for limit in _INTEGER_LIMITS for scale in (1, 10, 100, 1000)]
_LOGGERS = [6999.0, 7999.0, 7777.0, 8888.0, 9998.0, 888.0, 888.8, 777.0]  # Campbell's, NOAA's and others'
_BOTH_SIGNS = [*_NINES, *_SCALED_LIMITS, *_LOGGERS]

#: Anything this large is a fill value, such as netCDF's 9.97e36 or the largest float.
HUGE = 1e18

#: Among the last are a DS18B20's 85 at power-on and -127 when unplugged, and the limits of 8 to 12 bits.
CODES = sorted(
    {*_BOTH_SIGNS, *(-code for code in _BOTH_SIGNS)}
    | {-9.0, -9.9, -9.99, -9.999, -200.0, -273.15, -1000.0, -10000.0}
    | {85.0, 185.0, -127.0, -196.6, 127.0, -128.0, 255.0, 1023.0, 4095.0}
)

_AS_SINGLES = {struct.pack("f", code) for code in CODES}  # many loggers hold 32-bit floats


def is_code(value: float) -> bool:
    """Whether the number is a known code. It may still be an honest reading, if others lie near it."""
    return abs(value) >= HUGE or struct.pack("f", value) in _AS_SINGLES
