"""CICIoT2023, in its first release and the later one with fewer columns."""

from ml.flows.dialects.ciciot2023 import DIALECT
from ml.flows.readers.reader import Columns, Reader
from ml.flows.readers.records import Records


class CicIot2023(Reader):
    format = "CICIoT2023"
    dialect = DIALECT
    signature = ("Header_Length", "Protocol Type", "syn_flag_number", "Tot sum")

    def convert(self, records: Records) -> Columns:
        return self.natives(records, {"Time_To_Live": ["Duration"], "Magnitue": ["Magnitude"]}) | self.labels(records)
