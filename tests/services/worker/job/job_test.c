#include "services/worker/job/job.h"

#include <stdlib.h>

#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/worker/job/job_pipeline.h"
#include "services/worker/models/folder.h"
#include "tests/support/check.h"

static const char least[] = "out: runs/demo/\ndata: {text: corpus.txt}\n";

// `words` are the overrides, separated by semicolons.
static bool read_job(const char *yaml, const char *words, job *result, status *error) {
  const char *path = check_scratch_path("job.yaml");
  if (!files_replace(path, yaml, strlen(yaml), error)) return false;
  char *copy = memory_string(words);
  char *overrides[16];
  size_t count = 0;
  for (char *word = strtok(copy, ";"); word; word = strtok(NULL, ";")) overrides[count++] = word;
  bool ok = job_read(path, overrides, count, result, error);
  free(copy);
  return ok;
}

static job must_read(const char *yaml, const char *words) {
  job result = {0};
  assert_ok(read_job(yaml, words, &result, &error));
  return result;
}

static void assert_tree(const json_t *tree, const char *json) {
  json_t *expected = json_loads(json, 0, NULL);
  if (!json_equal(tree, expected)) fail_msg("%s is not %s", json_dumps(tree, 0), json);
  json_decref(expected);
}

static void defaults_fill_the_least_job(void **state) {
  (void)state;
  job plan = must_read(least, "");
  assert_string_equal(plan.name, "demo");
  assert_true(plan.stages == 2 && plan.schedule == SCHEDULE_SYNC && plan.lag == 1 && plan.stash);
  assert_true(plan.predict == JOB_PREDICT_LINEAR && plan.clip == JOB_CLIP_GLOBAL);
  assert_true(plan.model.tied && plan.model.vocabulary == 256 && plan.service_count == 0);
  assert_true(plan.model.hidden == 4 * plan.model.width && plan.length == plan.model.context);
  assert_tree(plan.optimizer, "{\"type\": \"adamw\"}");
  assert_tree(plan.lr_schedule, "{\"type\": \"constant\"}");
  job_clear(&plan);

  plan = must_read(least, "model.layers=1;pipeline.schedule=sync");
  assert_true(plan.stages == 1 && plan.schedule == SCHEDULE_SYNC && plan.clip == JOB_CLIP_GLOBAL);
  job_clear(&plan);
}

static void the_lag_for_a_gpu_covers_65536_tokens_within_one_step(void **state) {
  (void)state;
  static const struct {
    const char *words;
    int64_t lag;
  } cases[] = {{"micro_batch=8;model.context=1024;step_every=64", 8},
               {"micro_batch=6;model.context=4096;step_every=7", 3},
               {"micro_batch=6;model.context=4096;step_every=6", JOB_LAG_STEP},
               {"micro_batch=8;model.context=1024;step_every=1", 1}};
  for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
    job plan = must_read(least, cases[i].words);
    assert_int_equal(job_gpu_lag(&plan), cases[i].lag);
    job_clear(&plan);
  }
}

static void async_is_the_default_where_it_costs_no_quality(void **state) {
  (void)state;
  static const struct {
    const char *words;
    schedule_kind kind;
    bool look_ahead;
    int64_t flush_first;
  } cases[] = {
      {"lr_schedule.warmup_steps=200;pipeline.stages=4", SCHEDULE_ASYNC, true, 400},
      {"lr_schedule.warmup_steps=200;pipeline.stages=4;step_every=3", SCHEDULE_SYNC},
      {"lr_schedule.warmup_steps=20", SCHEDULE_SYNC},
      {"lr_schedule.warmup_steps=200;pipeline.predict=linear", SCHEDULE_ASYNC},
      {"lr_schedule.warmup_steps=200;pipeline={nag: true, flush_first: 7}", SCHEDULE_ASYNC, 0, 7},
      {"pipeline.schedule=async;step_every=1", SCHEDULE_ASYNC, true},
  };
  for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
    job plan = must_read(least, cases[i].words);
    assert_true(plan.schedule == cases[i].kind && plan.look_ahead == cases[i].look_ahead);
    assert_int_equal(plan.flush_first, cases[i].flush_first);
    assert_int_equal(plan.clip == JOB_CLIP_PROPORTIONAL, plan.schedule == SCHEDULE_ASYNC);
    job_clear(&plan);
  }
}

static void epochs_pace_evaluations_and_the_rate(void **state) {
  (void)state;
  job plan = must_read(least, "epochs=3;early_stopping.patience=1;lr_schedule.every=epoch");
  assert_ok(job_fit_epochs(&plan, 17, &error));
  assert_true(plan.steps == 15 && plan.eval_every == 5);
  assert_tree(plan.lr_schedule, "{\"type\": \"constant\", \"every\": 5}");
  job_clear(&plan);

  plan = must_read(least, "lr_schedule.every=epoch");
  assert_refused(STATUS_INVALID, "lr_schedule.every", job_fit_epochs(&plan, 0, &error));
  job_clear(&plan);
}

static void overrides_replace_the_files_values(void **state) {
  (void)state;
  job plan = must_read(
      "out: 2024\nsteps: 5\nseed: 9\nservices: [127.0.0.1:7071, '[::1]:7072']\n"
      "optimizer: {lr: 1e-3, eps: 1e-6}\nlr_schedule: {type: cosine}",
      "data.text=a #1: b.txt;steps=1e2;seed=null;optimizer.betas=[0.9,0.95];optimizer.eps=null;"
      "pipeline={lag: step, predict: none};name='x y'");
  assert_string_equal(plan.out, "2024");
  assert_string_equal(plan.name, "x y");
  assert_string_equal(plan.text, "a #1: b.txt");
  assert_true(plan.seed == 0 && plan.lag == JOB_LAG_STEP && plan.predict == JOB_PREDICT_NONE);
  assert_tree(plan.optimizer, "{\"type\": \"adamw\", \"lr\": 0.001, \"betas\": [0.9, 0.95]}");
  assert_tree(plan.lr_schedule, "{\"type\": \"cosine\", \"total_steps\": 100}");
  assert_int_equal(plan.service_count, 2);
  assert_string_equal(plan.services[1], "[::1]:7072");
  job_clear(&plan);
}

static void mistakes_are_named(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"pipline.stages=2", "unknown key 'pipline'; did you mean 'pipeline'?"},
      {"stages=2", "did you mean 'pipeline.stages'?"},
      {"steps=many", "steps must be a whole number"},
      {"steps=", "has no value"},
      {"steps", "not of the form key=value"},
      {"model..width=1", "a part of the key is empty"},
      {"out.x=1", "out is not a mapping"},
      {"out=null", "needs 'out'"},
      {"data.text=''", "needs 'data.text'"},
      {"name=''", "name must have"},
      {"optimizer.betas=[0.9", "in 'optimizer.betas=[0.9'"},
      {"pipeline.stages=5", "layers"},
      {"model.heads=3", "heads"},
      {"pipeline.lag=-1", "pipeline.lag"},
      {"pipeline.lag=256;step_every=1", "in [0, 254]"},
      {"micro_batch=65536;model.context=512", "at most 16777216 tokens"},
      {"optimizer=sgd", "optimizer must be a mapping"},
      {"optimizer.lr=-1", "optimizer.lr"},
      {"optimizer.groups=[]", "optimizer.groups"},
      {"lr_schedule.warmup_step=3", "warmup_steps"},
      {"pipeline={nag: true, predict: none}", "need a pipeline.predict"},
      {"early_stopping.patience=2", "give eval_every"},
      {"early_stopping.metric=val_f1", "needs its `patience`"},
      {"services=localhost", "HOST:PORT"},
      {"services=[localhost:70000]", "localhost:70000"},
  };
  job plan;
  for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
    assert_refused(STATUS_INVALID, cases[i][1], read_job(least, cases[i][0], &plan, &error));
  }
  assert_refused(STATUS_INVALID, "is not a job", read_job("Some prose.", "", &plan, &error));
}

static bool zero_weights(void *context, size_t component, float *values, status *error) {
  (void)error;
  const model_partition *partition = context;
  memset(values, 0, (size_t)partition->components[component].tensors.elements * sizeof *values);
  return true;
}

static void a_folder_gives_the_sizes(void **state) {
  (void)state;
  const char *folder = check_scratch_path("model");
  model_config config = {1, 8, 2, 16, 256, 24, 1e-6, false};
  model_partition partition;
  model_partition_create(&config, 1, &partition);
  folder_content content = {&config, &partition, zero_weights, &partition};
  assert_ok(folder_export(folder, &content, &error));
  model_partition_clear(&partition);

  char *yaml = memory_format("%smodel: {path: '%s'}", least, folder);
  job plan = must_read(yaml, "model.width=8");
  assert_true(plan.model.hidden == 24 && !plan.model.tied && plan.length == 16 && plan.stages == 1);
  job_clear(&plan);
  plan = must_read(yaml, "model.context=4");
  assert_true(plan.length == 4 && plan.model.context == 16);
  job_clear(&plan);
  static const char *const cases[][2] = {{"model.context=17", "model.context is 17, but"},
                                         {"model.layers=4", "model.layers is 4, but"},
                                         {"model.tied=true", "model.tied is true"}};
  for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
    assert_refused(STATUS_INVALID, cases[i][1], read_job(yaml, cases[i][0], &plan, &error));
  }
  free(yaml);
}

static bool resumes(const char *first, const char *second, uint64_t checksum, status *error) {
  job plans[] = {must_read(least, first), must_read(least, second)};
  json_t *facts[] = {json_pack("{si}", "data.text", 1),
                     json_pack("{si}", "data.text", (int)checksum)};
  json_t *earlier = job_identity(&plans[0], facts[0]);
  json_t *identity = job_identity(&plans[1], facts[1]);
  json_decref(facts[0]);
  json_decref(facts[1]);
  job_clear(&plans[0]);
  job_clear(&plans[1]);
  bool same = job_check_identity(identity, earlier, "the run", error);
  json_decref(earlier);
  json_decref(identity);
  return same;
}

static void only_what_decides_the_result_must_stay(void **state) {
  (void)state;
  assert_ok(
      resumes("", "out=other/demo;data.text=moved;steps=2000;threads=3;device=cpu", 1, &error));
  assert_ok(resumes("", "commit_every=3;commit_seconds=5;services=localhost:1", 1, &error));
  assert_ok(resumes("pipeline.schedule=async",
                    "pipeline.lag=1;clip_mode=proportional;optimizer.type=adamw", 1, &error));
  assert_ok(resumes("optimizer.betas=[0,0.5]", "optimizer.betas=[0.0,0.5]", 1, &error));
  assert_ok(resumes("lr_schedule.type=cosine",
                    "steps=500;lr_schedule={type: cosine, total_steps: 1000}", 1, &error));
  assert_refused(STATUS_CONFLICT, "data.text has other content", resumes("", "", 2, &error));
  static const char *const cases[][3] = {
      {"", "seed=1", "the run: seed is 1, but was 0"},
      {"", "eval_every=5", "eval_every"},
      {"", "precision=fp32", "precision is fp32, but was auto"},
      {"pipeline.lag=1", "pipeline.lag=step", "pipeline.lag is step, but was 1"},
      {"optimizer.lr=0.1", "", "optimizer.lr is not set, but was 0.1"},
      {"lr_schedule.type=cosine", "lr_schedule.type=cosine;steps=2000",
       "keeps its length: go on from the finished model"},
      {"lr_schedule.type=cosine", "lr_schedule.type=cosine;steps=500",
       "pin lr_schedule.total_steps=1000"},
  };
  for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
    assert_refused(STATUS_CONFLICT, cases[i][2], resumes(cases[i][0], cases[i][1], 1, &error));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(defaults_fill_the_least_job),
      cmocka_unit_test(the_lag_for_a_gpu_covers_65536_tokens_within_one_step),
      cmocka_unit_test(async_is_the_default_where_it_costs_no_quality),
      cmocka_unit_test(epochs_pace_evaluations_and_the_rate),
      cmocka_unit_test(overrides_replace_the_files_values),
      cmocka_unit_test(mistakes_are_named),
      cmocka_unit_test(a_folder_gives_the_sizes),
      cmocka_unit_test(only_what_decides_the_result_must_stay),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
