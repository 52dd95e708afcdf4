#include "adapter.h"

#include <atomic>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

#include "open/init.h"
#include "open/node.h"
#include "open/topic_options.h"
/* No public source names these two headers, so they are settings. */
#include HIL_ENGINE_HEADER
#include HIL_MESSAGE_HEADER

/* Nor does one say which of the two holds EngineAttr and NnTopicInfo. */
using namespace Hiva;
using namespace OpenHiva;

namespace {

using Message = Hiva::StdMsgs::BufferMessage;
const char *const GROUP = "hil";

/* Never destroyed: the framework's threads may outlive main. */
struct Application {
    OpenHiva::Node node{"hil"};
    HivaBufferPool pool;
    std::map<std::string, std::shared_ptr<OpenHiva::Publisher>> publishers;
    std::vector<std::shared_ptr<OpenHiva::Subscriber>> subscribers;
    std::map<std::string, std::atomic<uint32_t>> received;
} *application;

OpenHiva::TopicOptions options()
{
    OpenHiva::TopicOptions made;
    made.BuildGroupName(GROUP).BuildShmOptions(0, 127).BuildQueueOptions(127, false, false, 0);
    return made;
}

std::vector<std::string> lines(const char *text)
{
    std::vector<std::string> found;
    std::istringstream stream(text);
    for (std::string line; std::getline(stream, line);)
        found.push_back(line);
    return found;
}

} // namespace

uint32_t hil_hiva_init(void)
{
    static char name[] = "hil", *arguments[] = {name, nullptr};
    static const int count = 1;
    OpenHiva::ScheduleGroup group;
    group.groupName = GROUP;
    group.scheduleType = decltype(group.scheduleType)::UNBIND_AICPU;
    uint32_t status = OpenHiva::Init(count, arguments, {group});
    if (status == 0)
        application = new Application;
    return status;
}

uint32_t hil_hiva_create_pool(uint32_t block_size, uint32_t blocks)
{
    return application->pool.InitMemoryPool("hil", block_size, blocks);
}

uint32_t hil_hiva_advertise(const char *topic)
{
    auto publisher = application->publishers[topic] = application->node.CreatePublisher<Message>(topic, options());
    return !(publisher && publisher->Ready());
}

uint32_t hil_hiva_create_engine(const char *name, const char *model, uint32_t group, uint32_t priority,
                                const char *inputs, uint32_t input_queue, const char *outputs, uint32_t output_queue)
{
    return Hiva::CreateNnEngine(name, {model, group, priority}, {lines(inputs), input_queue}, {lines(outputs), output_queue});
}

uint32_t hil_hiva_destroy_engine(const char *name)
{
    return Hiva::DestroyNnEngine(name);
}

uint32_t hil_hiva_subscribe(const char *topic)
{
    std::atomic<uint32_t> *count = &application->received[topic];
    std::function<void(Message)> counted = [count](Message) { ++*count; };
    application->subscribers.push_back(application->node.CreateSubscriber<Message>(topic, counted, options()));
    return !application->subscribers.back();
}

uint32_t hil_hiva_send(const char *topic, const void *data, uint32_t size)
{
    HivaBuffer buffer;
    void *start = nullptr;
    size_t room = 0;

    if (application->pool.Allocate(buffer) != 0)
        return HIL_HIVA_POOL_EMPTY;
    if (uint32_t status = buffer.GetBuff(start, room))
        return status;
    std::memcpy(start, data, size);
    buffer.SetBuffDataLen(size);
    return application->publishers.at(topic)->Publish(Message(buffer));
}

uint32_t hil_hiva_received(const char *topic)
{
    return application->received[topic];
}
