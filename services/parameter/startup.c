#include "services/parameter/startup.h"

#include "services/parameter/arrival.h"
#include "services/parameter/copy.h"

bool startup_load(catalog *components, store *disk, status *error) {
  resources *shared = &components->shared;
  shared->disk = shared->room.disk = shared->lineage.disk = disk;
  shared->keepers.lineage = &shared->lineage;
  if (!arrival_recover(disk, error) || !copy_recover(disk, error) ||
      !lineage_load(&shared->lineage, error)) {
    return false;
  }
  keepers_start(&shared->keepers);
  return catalog_load(components, error);
}

void startup_clear(catalog *components) {
  catalog_clear(components);
  keepers_clear(&components->shared.keepers);
  lineage_clear(&components->shared.lineage);
}
