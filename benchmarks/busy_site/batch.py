from batchadmin.examples.batch.people_etl import PeopleEtl
from jobs import Job, Pipeline, chunked

FEEDS = 40

for number in range(FEEDS):
    type(PeopleEtl)(f"Feed{number}", (PeopleEtl,), {"__doc__": f"Load feed {number}."}, name=f"feed_{number:02}")


class Split(Job, name="split"):
    @chunked(partitions=lambda job: [1])
    def load(self):
        return Pipeline(reader=[1], writer=lambda records: None)
