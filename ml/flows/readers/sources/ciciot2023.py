"""CICIoT2023, in its first release and the later one with fewer columns."""

from ml.flows.dialects.ciciot2023 import DIALECT, FIRST_RELEASE
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.reader import Columns, Reader
from ml.flows.readers.records import Records


class CicIot2023(Reader):
    format = "CICIoT2023"
    signature = ("Header_Length", "Protocol Type", "syn_flag_number", "Tot sum")

    def __init__(self, sample: Records, options: ReadOptions) -> None:
        super().__init__(sample, options)
        self.dialect = FIRST_RELEASE if sample.find("Srate", "Drate", "Covariance", "Weight") else DIALECT

    def convert(self, records: Records) -> Columns:
        return self.natives(records, {"Time_To_Live": ["Duration"], "Magnitue": ["Magnitude"]}) | self.labels(records)
