# Sidekiq's jobs. Run as a program, this enqueues them. REDIS_URL names the server.
require "sidekiq"

Redis.silence_deprecations = true
Sidekiq.options[:poll_interval_average] = 0.1
# Otherwise the first look for due jobs comes up to five seconds after the start.
Sidekiq.configure_server do
  require "sidekiq/scheduled"
  Sidekiq::Scheduled::Poller.prepend(Module.new { def initial_wait; end })
end

class Note
  include Sidekiq::Worker

  def perform(text)
    Sidekiq.redis { |redis| redis.rpush("notes", text) }
  end
end

class Flaky < Note
  def perform(text)
    raise "first attempt" if Sidekiq.redis { |redis| redis.incr("attempts") } == 1

    super
  end
end

class Broken < Note
  sidekiq_options retry: 0

  def perform
    raise "always"
  end
end

case $PROGRAM_NAME == __FILE__ && ARGV.first
when "enqueue"
  Sidekiq::Client.push_bulk("class" => Note, "args" => (0...100).map { |n| ["job #{n}"] })
  Note.set(queue: "urgent").perform_async("urgent")
  Note.perform_in(0.5, "scheduled")
  Note.perform_in(3600, "distant")
  Broken.perform_async
  Flaky.perform_async("retried")
when "retry"
  # A retry's random delay is many seconds, so this does what the dashboard's button does.
  require "sidekiq/api"
  Sidekiq::RetrySet.new.retry_all
when "report"
  require "sidekiq/api"
  stats = Sidekiq::Stats.new
  puts JSON.generate(%w[processed failed enqueued scheduled_size retry_size dead_size].to_h { |name| [name, stats.send(name)] })
end
